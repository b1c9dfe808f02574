{{/* The labels of a part. Takes its name. */}}
{{- define "yonder.labels" -}}
{app.kubernetes.io/name: yonder, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* Where a part's pods run. Takes its values. A label such as `true` is text. */}}
{{- define "yonder.placement" -}}
nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
  {{- range $name, $value := omit .nodeSelector "kubernetes.io/os" "kubernetes.io/arch" }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
tolerations: {{ toJson .tolerations }}
enableServiceLinks: false
{{- end }}

{{- define "yonder.image" -}}
image: {{ required "Set image to the one that you have built from the Containerfile." .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{/* Yonder refuses a key that others can read, and an fsGroup would open it to the group. So its pods run as root. */}}
{{- define "yonder.keys" -}}
- name: keys
  secret: {secretName: {{ quote .Values.secret }}, defaultMode: 256}
{{- end }}

{{/* What the containers of the controller and of the plug-in have in common. */}}
{{- define "yonder.driver" -}}
{{ include "yonder.image" . }}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
ports:
  - {name: health, containerPort: 8080}
env:
  - name: ADDRESS
    valueFrom:
      fieldRef: {fieldPath: status.podIP}
  - name: NODE
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
livenessProbe:
  httpGet: {path: /healthz, port: health}
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 2
{{- end }}

{{- define "yonder.driverArguments" -}}
- --health=[$(ADDRESS)]:8080
- --cluster={{ .Values.cluster }}
{{- with .Values.defaultTenant }}
- --default-tenant={{ . }}
{{- end }}
{{- end }}

{{/* A number from a values file would be printed with an exponent. */}}
{{- define "yonder.setting" -}}
{{ if kindIs "float64" . }}{{ toJson . }}{{ else }}{{ . }}{{ end }}
{{- end }}
