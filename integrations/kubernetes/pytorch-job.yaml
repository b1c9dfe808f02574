# A stock image, on a node with no GPU.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: yonder-gpu
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: one-gpu
      containers:
        - name: train
          image: pytorch/pytorch
          command: [python, -c]
          args:
            - |
              import torch
              model = torch.nn.Linear(64, 1).cuda()
              optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
              x = torch.randn(4096, 64, device="cuda")
              for _ in range(100):
                  loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
                  optimiser.zero_grad()
                  loss.backward()
                  optimiser.step()
              print(torch.cuda.get_device_name(), loss.item())
          resources:
            claims:
              - name: gpu
