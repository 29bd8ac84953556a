apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes, engines.yaml]
images:
  # Set newName here, and not in ../kubernetes. The tag `gpu` runs on CUDA alone.
  - {name: scopewise, newTag: tensorrt}
configMapGenerator:
  - name: scopewise
    behavior: merge
    literals:
      - SCOPEWISE_ONLY_MODELS=
# Each pod takes a whole GPU.
replicas:
  - {name: scopewise-server, count: 1}
  - {name: scopewise-worker, count: 1}
patches:
  - path: gpu.yaml
    target: {kind: Deployment, name: scopewise-(server|worker)}
