# One AMD GPU for each server. The cluster needs AMD's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: tensord
    newTag: rocm
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: tensord
      spec:
        template:
          spec:
            tolerations:
              - key: amd.com/gpu
                operator: Exists
            containers:
              - name: tensord
                env:
                  - name: TENSORD_BACKENDS
                    value: rocm,cpu
                resources:
                  limits:
                    amd.com/gpu: 1
  # Room in the state folder to save a full GPU of 80 GiB.
  - target:
      kind: StatefulSet
    patch: |-
      - op: replace
        path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage
        value: 500Gi
