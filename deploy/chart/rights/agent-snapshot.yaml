# In mountscope's own namespace only. RBAC cannot match the start of a name, so an admission policy
# keeps the agents from writing any ConfigMap but a snapshot.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch]
