apiVersion: v2
name: dsec
description: Sandboxes for reinforcement learning, with one server on each node
type: application
version: 0.1.0
appVersion: "0.1.0"
