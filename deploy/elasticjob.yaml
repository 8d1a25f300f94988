# Two to four nodes, under DLRover's operator. The claim braid-work must be ReadWriteMany. Set global_batch_size in
# braid.yaml, and leave the layout to the planner, so that every size of the job can run it.
#
# DLRover discards terminationGracePeriodSeconds, so an evicted worker has Kubernetes' default of 30 s.
#
# NOT RUN on a cluster. A test has DLRover's master make the pods on a real API server.
apiVersion: elastic.iml.github.io/v1alpha1
kind: ElasticJob
metadata:
  name: braid
spec:
  distributionStrategy: AllreduceStrategy
  replicaSpecs:
    worker:
      replicas: 4
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              # Push the Dockerfile's dlrover image to your registry, and name it here.
              image: braid-dlrover
              # No --network-check, which takes the worker for Python.
              command:
                - /bin/bash
                - -c
                - >-
                  exec dlrover-run --nnodes 2:4 --nproc-per-node 8 --max-restarts 20 --no-python
                  braid train braid.yaml --snapshot-steps 10
              workingDir: /data
              env:
                - name: HF_HOME
                  value: /data/huggingface
              resources:
                # DLRover sets the CPU and memory limits from the requests, and to zero if there are none.
                requests:
                  nvidia.com/gpu: 8
                  cpu: 64
                  memory: 768Gi
                limits:
                  nvidia.com/gpu: 8
                  cpu: 64
                  memory: 768Gi
              volumeMounts:
                - name: work
                  mountPath: /data
                - name: shared-memory
                  mountPath: /dev/shm
          volumes:
            - name: work
              persistentVolumeClaim:
                claimName: braid-work
            # Snapshots lie here, and count towards the memory limit. A container gets only 64 MiB otherwise.
            - name: shared-memory
              emptyDir:
                medium: Memory
