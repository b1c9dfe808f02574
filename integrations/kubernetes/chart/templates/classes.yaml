{{- $own := printf "device.driver == \"gpu.yonder.local\" && device.attributes[\"gpu.yonder.local\"].kind == %q" .Values.device }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: yonder-gpu
  labels: {{ include "yonder.labels" "class" }}
spec:
  {{- with .Values.extendedResource }}
  extendedResourceName: {{ quote . }}
  {{- end }}
  selectors:
    - cel:
        expression: {{ $own }} && !device.attributes["gpu.yonder.local"].leasedOutside
{{- if .Values.sharing }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: yonder-shared-gpu
  labels: {{ include "yonder.labels" "class" }}
spec:
  selectors:
    - cel:
        expression: {{ $own }} && device.allowMultipleAllocations
{{- end }}
