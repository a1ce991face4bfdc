apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "dsec.metadata" . | nindent 2 }}
data:
  dsec.toml: |
    {{- include "dsec.config" . | trim | nindent 4 }}
