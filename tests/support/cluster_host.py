"""The process in which `support.cluster` runs Ray, so that Ray sees no other environment than the one made for it.

Each line of input adds a node with those options, the first of them the head. Each answer names the node's processes.
"""

import json
import sys

from .namespace import is_isolated


def main():
    if not is_isolated():
        sys.exit("Ray may only be started inside a loopback-only network namespace")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for line in sys.stdin:
        node = cluster.add_node(node_ip_address="127.0.0.1", **json.loads(line))
        pids = [each.process.pid for kind in node.all_processes.values() for each in kind]
        print("node", json.dumps([cluster.address, pids]), flush=True)


if __name__ == "__main__":
    main()
