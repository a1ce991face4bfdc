#!/bin/bash
sort -n /app/numbers | tail -1 > /app/answer
