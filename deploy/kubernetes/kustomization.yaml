# Set the images and the store, and make the Secret `topicserve`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [account.yaml, server.yaml, services.yaml, worker.yaml]

images:
  - { name: topicserve, newName: registry.example.com/topicserve, newTag: 0.1.0-cpu }
  - { name: topicserve-worker, newName: registry.example.com/topicserve, newTag: 0.1.0-worker }

# A change here replaces the pods, since the ConfigMap's name has a hash of its content.
configMapGenerator:
  - name: topicserve
    literals:
      - TOPICSERVE_STORE=s3://my-bucket/topicserve
      - AWS_REGION=us-east-1
