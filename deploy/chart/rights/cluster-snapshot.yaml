# In mountscope's own namespace only.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [mountscope-snapshot-cluster]
  verbs: [create, patch]
