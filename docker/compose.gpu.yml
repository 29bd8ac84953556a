# SCOPEWISE_API_KEYS=... docker compose -f docker/compose.yml -f docker/compose.gpu.yml up --build
# TARGET=gpu runs on CUDA alone. SCOPEWISE_ONLY_MODELS names the models to load.
x-gpu: &gpu
  image: scopewise:${TARGET:-tensorrt}
  build: {context: .., dockerfile: docker/Dockerfile, target: "${TARGET:-tensorrt}"}
  environment:
    SCOPEWISE_ONLY_MODELS: ${SCOPEWISE_ONLY_MODELS:-}
  volumes: ["engines:/cache", "${MODELS:-models}:/models:ro"]

x-device: &device
  reservations:
    devices: [{driver: nvidia, count: 1, capabilities: [gpu, compute, utility, video]}]

x-warmed: &warmed
  warm: {condition: service_completed_successfully}

services:
  # It builds the engines that the cache lacks, so that no health check waits for them.
  warm:
    <<: *gpu
    command: [warm]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    network_mode: none
    deploy: {resources: *device}

  server:
    <<: *gpu
    depends_on: *warmed
    deploy: {resources: *device}

  worker:
    <<: *gpu
    depends_on: *warmed
    deploy: {replicas: 1, resources: *device}

volumes:
  engines:
