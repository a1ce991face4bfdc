{{- define "dsec.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dsec" .Release.Name) (contains "dsec" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "dsec.selector" -}}
app.kubernetes.io/name: dsec
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dsec.metadata" -}}
name: {{ include "dsec.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "dsec.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The value of --store. */}}
{{- define "dsec.store" -}}
{{- with .Values.store -}}
{{- if ne 1 (len (compact (list .hostPath .claim .s3.url))) -}}
{{- fail "give exactly one of store.hostPath, store.claim and store.s3.url" -}}
{{- end -}}
{{- .s3.url | default "/mnt/store" -}}
{{- end -}}
{{- end }}

{{- define "dsec.health" -}}
httpGet:
  path: /healthz
  port: api
  scheme: {{ if .Values.tls.secret }}HTTPS{{ else }}HTTP{{ end }}
timeoutSeconds: 5
{{- end }}

{{/* A table as dotted keys. toToml would write 2000 as 2000.0, which is no whole number to dsec. */}}
{{- define "dsec.toml" -}}
{{- range $name, $value := .table -}}
{{- $key := print $.prefix (regexMatch "^[A-Za-z0-9_-]+$" $name | ternary $name (toRawJson $name)) -}}
{{- if kindIs "map" $value -}}
{{- include "dsec.toml" (dict "prefix" (print $key ".") "table" $value) -}}
{{- else if not (kindIs "invalid" $value) -}}
{{- printf "%s = %s\n" $key (toRawJson $value) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "dsec.config" -}}
{{- /* On cgroup v1 the default parent would be the pod's own cgroup, which goes with the pod. */ -}}
{{- $config := dict "container" (dict "cgroup_parent" "/") -}}
{{- if .Values.tls.secret -}}
{{- $_ := set $config "tls" (dict
      "ca_file" "/etc/dsec/tls/ca.crt"
      "cert_file" "/etc/dsec/tls/tls.crt"
      "key_file" "/etc/dsec/tls/tls.key") -}}
{{- end -}}
{{- if .Values.etcd.tlsSecret -}}
{{- $_ := set $config "cluster" (dict
      "etcd_ca_file" "/etc/dsec/etcd/ca.crt"
      "etcd_cert_file" "/etc/dsec/etcd/tls.crt"
      "etcd_key_file" "/etc/dsec/etcd/tls.key") -}}
{{- end -}}
{{- $config = mergeOverwrite $config (deepCopy (.Values.config | default dict)) -}}
{{- $_ := set $config "state_dir" .Values.stateDir -}}
{{- include "dsec.toml" (dict "prefix" "" "table" $config) -}}
{{- end }}
