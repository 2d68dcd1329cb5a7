apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
  - networkpolicy.yaml

# No image is published: build one, push it to your registry, and name it here.
images:
  - name: cranker
    newName: registry.example.com/cranker
    newTag: 0.3.0

# The n of CRANKER_SHARD=i/n follows the StatefulSet's replicas.
replacements:
  - source: {kind: StatefulSet, name: cranker, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet, name: cranker}
        fieldPaths:
          - spec.template.spec.containers.[name=cranker].env.[name=CRANKER_SHARD].value
        options: {delimiter: /, index: 1}
