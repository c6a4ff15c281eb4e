# To reach the bucket by a role in place of keys, bind the role to this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topicserve
automountServiceAccountToken: false
