# A repair on KubeRay. This example has NOT been run on Kubernetes: see docs/cluster.md.
#
# Build the image with ruler-dist installed, put loans.toml in a ConfigMap, and the S3 keys in a
# Secret. The config's data paths are s3:// URIs. Since --resume starts a run, continues it or
# repeats its result, every retry can be the same command.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: repair-loans
spec:
  entrypoint: >-
    ruler-dist repair /config/loans.toml
    --out s3://your-bucket/runs/loans --resume --workers 8 --wait 600
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      # Generators take a CPU each, so they keep off the head, where the driver runs.
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          containers:
            - name: head
              image: &image your-ruler-dist-image
              envFrom: &keys [{ secretRef: { name: s3-keys } }]
              resources: { limits: { cpu: "3", memory: 6Gi } }
              volumeMounts: [{ name: config, mountPath: /config }]
          volumes: [{ name: config, configMap: { name: loans-config } }]
    workerGroupSpecs:
      - groupName: generators
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources: { limits: { cpu: "4", memory: 6Gi } }
