{{- range $part := list "controller" "plugin" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: yonder-{{ $part }}
  namespace: {{ $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yonder-{{ $part }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: yonder-{{ $part }}}
subjects:
  - {kind: ServiceAccount, name: yonder-{{ $part }}, namespace: {{ quote $.Release.Namespace }}}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yonder-plugin
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yonder-controller
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [yonder-gpu], verbs: [get]}
{{- if .Values.server.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yonder-controller
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yonder-controller
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: yonder-controller}
subjects:
  - {kind: ServiceAccount, name: yonder-controller, namespace: {{ quote .Release.Namespace }}}
{{- end }}
