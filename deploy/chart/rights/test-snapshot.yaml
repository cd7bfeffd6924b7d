# The agents' blind spots.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list]
