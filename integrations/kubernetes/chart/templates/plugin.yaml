{{- $plugin := .Values.plugin }}
{{- /* Each has the same path on the node and in the container, since the plug-in passes paths to the node. */}}
{{- $folders := dict "registry" (print $plugin.kubeletDir "/plugins_registry") "socket" (print $plugin.kubeletDir "/plugins/gpu.yonder.local") "cdi" $plugin.cdiDir "state" $plugin.stateDir }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: yonder-plugin
  namespace: {{ .Release.Namespace }}
  labels: {{ include "yonder.labels" "plugin" }}
spec:
  selector:
    matchLabels: {{ include "yonder.labels" "plugin" }}
  template:
    metadata:
      labels: {{ include "yonder.labels" "plugin" }}
    spec:
      {{- include "yonder.placement" $plugin | nindent 6 }}
      serviceAccountName: yonder-plugin
      priorityClassName: {{ quote $plugin.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: plugin
          {{- include "yonder.driver" . | nindent 10 }}
          command: [yonder-kubernetes, plugin]
          args:
            {{- include "yonder.driverArguments" . | nindent 12 }}
            - --node=$(NODE)
            - {{ print "--kubelet-dir=" $plugin.kubeletDir | quote }}
            - {{ print "--cdi-dir=" $plugin.cdiDir | quote }}
            - {{ print "--state-dir=" $plugin.stateDir | quote }}
            {{- range $namespace, $tenant := .Values.namespaces }}
            - {{ printf "--tenant=%s=%s" $namespace $tenant | quote }}
            {{- end }}
          resources: {{ toJson $plugin.resources }}
          volumeMounts:
            - {name: keys, mountPath: /etc/yonder/keys, readOnly: true}
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
      volumes:
        {{- include "yonder.keys" . | nindent 8 }}
        {{- range $name, $path := $folders }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
