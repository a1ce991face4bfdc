{{- $scheme := ternary "http" "https" (empty .Values.tls.secret) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dsec.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dsec.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two servers cannot share a state directory or a port.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "dsec.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "dsec.config" . | sha256sum | quote }}
    spec:
      # The gateway outlives the pod, and must keep its network.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The end of a pod's own PID namespace would kill every sandbox.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: dsec
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            privileged: true
            runAsUser: 0
          # A process cannot be moved out of its cgroup namespace, and a runtime may give the pod one.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, --]
          {{- if .Values.down }}
          args:
            - sh
            - -c
            - dsec down --config=/etc/dsec/config/dsec.toml && touch /tmp/down && exec sleep infinity
          readinessProbe:
            exec:
              command: [test, -e, /tmp/down]
            periodSeconds: 2
          {{- else }}
          args:
            - dsec
            - serve
            - --config=/etc/dsec/config/dsec.toml
            - --node=$(NODE_NAME)
            - "--listen={{ .Values.listenHost }}:{{ .Values.port }}"
            - "--advertise={{ $scheme }}://{{ .Values.advertiseHost }}:{{ .Values.port }}"
            - "--etcd={{ join "," .Values.etcd.endpoints }}"
            - "--store={{ include "dsec.store" . }}"
          startupProbe:
            {{- include "dsec.health" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            {{- include "dsec.health" . | nindent 12 }}
            periodSeconds: 5
          livenessProbe:
            {{- include "dsec.health" . | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          {{- end }}
          ports:
            - name: api
              containerPort: {{ .Values.port }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            {{- with .Values.clusterSecret }}
            - name: DSEC_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: secret
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.store.s3.credentialsSecret }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # The default is under /dev, which is the host's.
          terminationMessagePath: /tmp/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: config
              mountPath: /etc/dsec/config
              readOnly: true
            # At the host's path, since the sandboxes' cgroup is named by a hash of it.
            - name: state
              mountPath: {{ quote .Values.stateDir }}
            - name: cgroups
              mountPath: /sys/fs/cgroup
            # A container's own /dev lacks the loop devices that are made after its start.
            - name: devices
              mountPath: /dev
            {{- if not .Values.store.s3.url }}
            - name: store
              mountPath: /mnt/store
            {{- end }}
            {{- if .Values.tls.secret }}
            - name: tls
              mountPath: /etc/dsec/tls
              readOnly: true
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - name: etcd
              mountPath: /etc/dsec/etcd
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "dsec.name" . }}
        - name: state
          hostPath:
            path: {{ quote .Values.stateDir }}
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: devices
          hostPath:
            path: /dev
            type: Directory
        {{- with .Values.store.hostPath }}
        - name: store
          hostPath:
            path: {{ quote . }}
            # A missing mount must not become a new, empty store.
            type: Directory
        {{- end }}
        {{- with .Values.store.claim }}
        - name: store
          persistentVolumeClaim:
            claimName: {{ quote . }}
        {{- end }}
        {{- with .Values.tls.secret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 256
        {{- end }}
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd
          secret:
            secretName: {{ quote . }}
            defaultMode: 256
        {{- end }}
