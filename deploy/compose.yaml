# Two regions, each with two MySQL servers, a leader and two followers. `cargo xtask demo` starts this
# and gives a tour. The regions' networks meet only in the two relays, which add the distance.
name: tao-demo

x-healthy: &healthy { condition: service_healthy }
x-done: &done { condition: service_completed_successfully }
x-mysql-script: &mysql-script ./mysql.sh:/mysql.sh:ro

x-mysql: &mysql
  image: ${MYSQL_IMAGE:-mysql:8.4}
  user: mysql
  entrypoint: [bash, /mysql.sh]
  healthcheck:
    test: [CMD, bash, -c, "test -e /var/lib/mysql/ready && exec 3<>/dev/tcp/127.0.0.1/$$PORT"]
    interval: 1s
    retries: 180

x-tao: &tao
  image: ${TAO_IMAGE:-tao-demo}
  pull_policy: never
  restart: on-failure

x-server: &server
  <<: *tao
  environment:
    # Its ports are published on the host's loopback only.
    TAO_INSECURE: "true"
    TAO_ADMIN: 0.0.0.0:7080
    TAO_PEER_TIMEOUT: 2s
    # The tour holds replication back, and wants the replica used all the same.
    TAO_MAX_LAG: 1m
  healthcheck:
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/7080 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q ' 200 ' <&3"]
    interval: 1s
    retries: 120

services:
  wan:
    <<: *tao
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1-bookworm}
        DEBIAN_IMAGE: ${DEBIAN_IMAGE:-debian:bookworm-slim}
    command: tao-wan --round-trip ${ROUND_TRIP:-60ms} 0.0.0.0:7061=east-leader:7060 0.0.0.0:7062=west-leader:7060
    networks: [east, west]

  # In each region it goes by the names of the other's MySQL servers.
  wan-sql:
    <<: *tao
    command: >
      tao-wan --round-trip ${ROUND_TRIP:-60ms}
      0.0.0.0:3311=east-db-a:3311 0.0.0.0:3312=east-db-b:3312
      0.0.0.0:3321=west-db-a:3321 0.0.0.0:3322=west-db-b:3322
    networks:
      east: { aliases: [a.west, b.west] }
      west: { aliases: [a.east, b.east] }
    depends_on: [wan]

  east-db-a:
    <<: *mysql
    environment: { PASSWORD: demo, PORT: 3311 }
    networks: { east: { aliases: [a.east] } }
    volumes: [*mysql-script, "east-db-a:/var/lib/mysql"]
  east-db-b:
    <<: *mysql
    environment: { PASSWORD: demo, PORT: 3312, SOURCE: "b.west:3322" }
    networks: { east: { aliases: [b.east] } }
    volumes: [*mysql-script, "east-db-b:/var/lib/mysql"]
  west-db-a:
    <<: *mysql
    environment: { PASSWORD: demo, PORT: 3321, SOURCE: "a.east:3311" }
    networks: { west: { aliases: [a.west] } }
    volumes: [*mysql-script, "west-db-a:/var/lib/mysql"]
  west-db-b:
    <<: *mysql
    environment: { PASSWORD: demo, PORT: 3322 }
    networks: { west: { aliases: [b.west] } }
    volumes: [*mysql-script, "west-db-b:/var/lib/mysql"]

  setup:
    <<: *tao
    command: tao cluster apply /cluster.toml --db mysql://tao:demo@a.east:3311/graph
    networks: [east]
    volumes: ["./cluster.toml:/cluster.toml:ro"]
    depends_on: { east-db-a: *healthy, west-db-b: *healthy, wan-sql: { condition: service_started } }

  east-leader:
    <<: *server
    command: >
      tao-leader --listen 0.0.0.0:7060 --advertise east-leader:7060
      --db mysql://tao:demo@a.east:3311/graph --schema /usr/share/tao/sample.toml
    networks: [east]
    depends_on: { setup: *done, east-db-b: *healthy }
  west-leader:
    <<: *server
    command: >
      tao-leader --listen 0.0.0.0:7060 --advertise west-leader:7060
      --db mysql://tao:demo@a.west:3321/graph
    networks: [west]
    depends_on: { east-leader: *healthy, west-db-a: *healthy }

  east-follower-1:
    <<: *server
    command: tao-follower --listen 0.0.0.0:7070 --advertise east-follower-1:7070 --leader east-leader:7060
    networks: [east]
    ports: ["127.0.0.1:${EAST_PORT_1-7071}:7070", "127.0.0.1:${CONSOLE_PORT-7081}:7080"]
    depends_on: { east-leader: *healthy }
  east-follower-2:
    <<: *server
    command: tao-follower --listen 0.0.0.0:7070 --advertise east-follower-2:7070 --leader east-leader:7060
    networks: [east]
    ports: ["127.0.0.1:${EAST_PORT_2-7072}:7070"]
    depends_on: { east-leader: *healthy }
  west-follower-1:
    <<: *server
    command: tao-follower --listen 0.0.0.0:7070 --advertise west-follower-1:7070 --leader west-leader:7060
    networks: [west]
    ports: ["127.0.0.1:${WEST_PORT_1-7073}:7070"]
    depends_on: { west-leader: *healthy }
  west-follower-2:
    <<: *server
    command: tao-follower --listen 0.0.0.0:7070 --advertise west-follower-2:7070 --leader west-leader:7060
    networks: [west]
    ports: ["127.0.0.1:${WEST_PORT_2-7074}:7070"]
    depends_on: { west-leader: *healthy }

  sample:
    <<: *tao
    command: tao --addr east-follower-1:7070 sample
    networks: [east]
    depends_on:
      east-follower-1: *healthy
      east-follower-2: *healthy
      west-follower-1: *healthy
      west-follower-2: *healthy

networks: { east: {}, west: {} }
volumes: { east-db-a: {}, east-db-b: {}, west-db-a: {}, west-db-b: {} }
