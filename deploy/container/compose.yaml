# The broker, Prometheus and Grafana, each on the host's loopback. docs/deploying.md says what to prepare.
name: updraft

services:
  updraft:
    build: { context: ../.., dockerfile: deploy/container/Containerfile }
    # Workers connect back to HTCondor's tools when they are drained.
    network_mode: host
    restart: unless-stopped
    user: ${UPDRAFT_USER:?set it to the uid:gid of the account updraft on this host}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true", "label=disable"]
    volumes:
      - /var/lib/updraft:/var/lib/updraft
      - /etc/updraft:/etc/updraft:ro
      - /etc/condor/config.d:/etc/condor/config.d:ro
      # The broker must see the same users and groups as the schedds. With SSSD, add /var/lib/sss/pipes.
      - /etc/passwd:/etc/passwd:ro
      - /etc/group:/etc/group:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/updraft-dashboards/overview.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/updraft.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/updraft.yml:ro
      - ../../dashboards:/etc/updraft-dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
