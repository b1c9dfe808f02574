{{- $server := .Values.server }}
{{- if $server.enabled }}
{{- $tenants := concat (keys $server.tenants) (values .Values.namespaces) (list .Values.defaultTenant) | compact | uniq | sortAlpha }}
{{- if not $tenants }}
{{- fail "The server has no tenant. Set defaultTenant, or list the tenants under server.tenants." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: yonder-server
  namespace: {{ .Release.Namespace }}
data:
  yonder.conf: |
    [server]
    device = {{ .Values.device }}
    ledger = /var/lib/yonder/ledger.db
    cache-dir = /var/lib/yonder/modules
    {{- range $name, $value := $server.settings }}
    {{ $name }} = {{ include "yonder.setting" $value }}
    {{- end }}
    {{- range $tenant := $tenants }}

    [tenant {{ $tenant }}]
    key = /etc/yonder/keys/{{ $tenant }}.key
    {{- range $name, $value := get $server.tenants $tenant | default dict }}
    {{ $name }} = {{ include "yonder.setting" $value }}
    {{- end }}
    {{- end }}
---
# The controller and Prometheus find the servers among its endpoints.
apiVersion: v1
kind: Service
metadata:
  name: yonder-server
  namespace: {{ .Release.Namespace }}
  labels: {{ include "yonder.labels" "server" }}
spec:
  clusterIP: None
  selector: {{ include "yonder.labels" "server" }}
  ports:
    - {name: yonder, port: {{ $server.port }}}
    - {name: metrics, port: {{ $server.metricsPort }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: yonder-server
  namespace: {{ .Release.Namespace }}
  labels: {{ include "yonder.labels" "server" }}
spec:
  # The workers end with their container, so the operator drains a server before deleting its pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{ include "yonder.labels" "server" }}
  template:
    metadata:
      labels: {{ include "yonder.labels" "server" }}
    spec:
      {{- include "yonder.placement" $server | nindent 6 }}
      {{- if and $server.runtimeClassName (eq .Values.device "gpu") }}
      runtimeClassName: {{ quote $server.runtimeClassName }}
      {{- end }}
      # A claim names its server by address, so that must outlast the pod.
      hostNetwork: true
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: server
          {{- include "yonder.image" . | nindent 10 }}
          command: [yonder, serve, --config=/etc/yonder/config/yonder.conf]
          args: ["--listen=[$(ADDRESS)]:{{ $server.port }}", "--metrics=[$(ADDRESS)]:{{ $server.metricsPort }}"]
          env:
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          ports:
            - {name: yonder, containerPort: {{ $server.port }}}
            - {name: metrics, containerPort: {{ $server.metricsPort }}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # To start workers as another user, keep their files, and end them.
            capabilities:
              drop: [ALL]
              add: [SETUID, SETGID, SETPCAP, CHOWN, DAC_OVERRIDE, FOWNER, KILL]
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          # A restart ends the jobs, so only a long silence is worth one.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          resources: {{ toJson $server.resources }}
          volumeMounts:
            - {name: keys, mountPath: /etc/yonder/keys, readOnly: true}
            - {name: config, mountPath: /etc/yonder/config, readOnly: true}
            - {name: state, mountPath: /var/lib/yonder}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        {{- include "yonder.keys" . | nindent 8 }}
        - name: config
          configMap: {name: yonder-server}
        - name: state
          hostPath: {path: {{ quote $server.stateDir }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: yonder-server
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {{ include "yonder.labels" "server" }}
  endpoints:
    - {port: metrics, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
{{- else if .Values.serviceMonitor.enabled }}
{{- fail "The ServiceMonitor watches the chart's own servers. Set server.enabled too." }}
{{- end }}
