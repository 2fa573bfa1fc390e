services:
  authgr:
    image: authgr:gpu
    build:
      target: gpu
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
