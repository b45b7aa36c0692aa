# A repair on KubeRay. This example has NOT been run on Kubernetes: see docs/cluster.md.
#
# Build the image with ruler-dist[cluster] installed, put loans.toml in the ConfigMap loans-config,
# and the S3 keys in a Secret. The config's data paths are s3:// URIs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: repair-script
data:
  # --resume starts a run or continues it, so every try is the same command. Bad input (2) and an
  # unmet gate (3) would only happen again, so they fail the job at once.
  repair.sh: |
    for try in 1 2 3 4; do
      ruler-dist repair /config/loans.toml --out s3://your-bucket/runs/loans --resume --wait 600
      status=$?
      case $status in 0 | 2 | 3) break ;; esac
    done
    exit $status
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: repair-loans
spec:
  entrypoint: sh /script/repair.sh
  # KubeRay's own retries cannot tell exit statuses apart. If the head is lost, apply this again.
  backoffLimit: 0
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
              volumeMounts:
                - { name: config, mountPath: /config }
                - { name: script, mountPath: /script }
          volumes:
            - { name: config, configMap: { name: loans-config } }
            - { name: script, configMap: { name: repair-script } }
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
