FROM base
WORKDIR /app
RUN printf '%s\n' 7 42 9 > numbers
