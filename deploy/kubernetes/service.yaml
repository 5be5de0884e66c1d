apiVersion: v1
kind: Service
metadata:
  name: qtf
  labels:
    app.kubernetes.io/name: qtf
spec:
  clusterIP: None
  # The metrics and the dashboard matter most when the pod is unready, and there is no other pod.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: qtf
  ports:
    - name: http
      port: 8000
      targetPort: http
