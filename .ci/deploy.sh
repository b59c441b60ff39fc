#!/usr/bin/env bash
# Checks the tarball outside the checkout, the metrics with their alert rules, and the manifests.
set -euo pipefail
source .ci/cluster.sh

tar -xzf "$(cargo xtask dist --unoptimized)" -C "$scratch" --strip-components 1
promtool check rules deploy/alerts.yaml
promtool test rules .ci/alerts.test.yaml
cd "$scratch"
PATH=$scratch/bin:$PATH

start leader tao-leader --db sqlite://graph.db --schema docs/tutorial/schema.toml --admin 127.0.0.1:0
start follower tao-follower --leader "$address" --admin 127.0.0.1:0
export TAO_ADDR=$address
tao import objects --otype user docs/tutorial/users.csv
tao import assocs --atype follows docs/tutorial/follows.txt
[ "$(tao assoc count 3 followed_by)" = 2 ]
tao status

for server in leader follower; do
    curl --silent --fail "$(grep -o 'http://[0-9.:]*' $server.log)/metrics" >$server.metrics
    promtool check metrics <$server.metrics
done
# The tests of `tao sync` check its metrics.
grep -o 'tao_[a-z_]*' deploy/alerts.yaml | grep -v tao_sync_ | sort -u | while read -r name; do
    grep -q "^${name}[ {]" leader.metrics follower.metrics || { echo "no server has $name" >&2 && exit 1; }
done

kustomize build deploy/kubernetes >rendered.yaml
kubernetes-validate --strict rendered.yaml
# Either of these would delete the log of a set-up job that has failed.
if grep -E 'ttlSecondsAfterFinished|restartPolicy: OnFailure' rendered.yaml; then exit 1; fi
sed 's#mysql://mysql:3306/graph#sqlite://region.db#' deploy/kubernetes/cluster.toml >cluster.toml
tao cluster apply cluster.toml --db sqlite://region.db
