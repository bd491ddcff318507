# A node, and Orthanc as its PACS with the OHIF viewer. See docs/operations.md.
x-dicomnode: &dicomnode
  image: dicomnode
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
    args: [TORCH, PIP_EXTRA_INDEX_URL]
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0 }
  tmpfs: [/tmp]

x-cluster: &cluster
  <<: *dicomnode
  profiles: [cluster]
  networks: [cluster]
  healthcheck: { disable: true }
  volumes: ["./ae_config.toml:/etc/dicomnode/ae_config.toml:ro"]
  secrets: [cluster.crt, cluster.key, cluster-ca.crt]

services:
  node:
    <<: *dicomnode
    networks: [default, cluster]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./ae_config.toml:/etc/dicomnode/ae_config.toml:ro
      - node:/var/lib/dicomnode
    secrets: [console.crt, console.key, cluster.crt, cluster.key, cluster-ca.crt]

  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    environment:
      ORTHANC__DICOM_AET: PACS
      ORTHANC__DICOM_MODALITIES: '{"dicomnode": ["DICOMNODE", "node", 11112]}'
      DICOM_WEB_PLUGIN_ENABLED: "true"
      OHIF_PLUGIN_ENABLED: "true"
    volumes: ["orthanc:/var/lib/orthanc/db"]
    secrets: [orthanc.json]

  scheduler:
    <<: *cluster
    command: [scheduler]

  worker:
    <<: *cluster
    command: [worker]
    deploy: { replicas: 2 }

networks:
  cluster: { internal: true }

volumes:
  node:
  orthanc:

secrets:
  console.crt: { file: secrets/console.crt }
  console.key: { file: secrets/console.key }
  cluster.crt: { file: secrets/cluster.crt }
  cluster.key: { file: secrets/cluster.key }
  cluster-ca.crt: { file: secrets/cluster-ca.crt }
  orthanc.json: { file: secrets/orthanc.json }
