apiVersion: v1
kind: Service
metadata:
  {{- include "dsec.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "dsec.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.port }}
      targetPort: api
