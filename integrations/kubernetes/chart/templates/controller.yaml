{{- if not (or .Values.servers .Values.server.enabled) }}
{{- fail "There is no server. List some under servers, or set server.enabled." }}
{{- end }}
{{- if and .Values.sharing (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "sharing needs Kubernetes 1.35: the scheduler of 1.34 checks the wrong device's capacity, and can crash." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: yonder-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ include "yonder.labels" "controller" }}
spec:
  # Two would overwrite each other's slices. While there is none, the slices stay as they are.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ include "yonder.labels" "controller" }}
  template:
    metadata:
      labels: {{ include "yonder.labels" "controller" }}
    spec:
      {{- include "yonder.placement" .Values.controller | nindent 6 }}
      serviceAccountName: yonder-controller
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: controller
          {{- include "yonder.driver" . | nindent 10 }}
          command: [yonder-kubernetes, controller]
          args:
            {{- include "yonder.driverArguments" . | nindent 12 }}
            - --owner-class=yonder-gpu
            - --sharing={{ .Values.sharing }}
            - --period={{ .Values.period }}
            {{- with .Values.servers }}
            - {{ join "," . | printf "--server=%s" | quote }}
            {{- end }}
            {{- if .Values.server.enabled }}
            - --service={{ .Release.Namespace }}/yonder-server
            {{- end }}
            {{- range $name, $value := merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") .Values.plugin.nodeSelector }}
            - {{ printf "--node-label=%s=%v" $name $value | quote }}
            {{- end }}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: keys, mountPath: /etc/yonder/keys, readOnly: true}
      volumes:
        {{- include "yonder.keys" . | nindent 8 }}
