#!/bin/bash
# Start a Kubernetes API server with no nodes in the current folder, and run a command against it.
# Call it through `unshare`: its daemons then have a network of their own, and end with it.
set -eu
[ $$ = 1 ] || { echo "run this in namespaces of its own" >&2; exit 2; }

ip link set lo up
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" > tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
etcd --data-dir etcd > etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
    --bind-address 127.0.0.1 --advertise-address 10.4.0.1 --service-cluster-ip-range 10.5.0.0/24 \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer test > apiserver.log 2>&1 &

export KUBECONFIG=$PWD/kubeconfig HOME=$PWD
{
    kubectl config set-cluster test --server https://127.0.0.1:6443 \
        --certificate-authority certs/apiserver.crt
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context test --cluster test --user admin
    kubectl config use-context test
    until kubectl get namespace default 2>&1; do sleep 1; done
} > kubectl.log

"$@"
