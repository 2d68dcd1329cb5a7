"""JSON-RPC over HTTP, to nodes and block engines. `Node` is the way in, and these are its rules.

- `pool`: an endpoint is used only while its genesis hash is the cluster's.
- `endpoint`: it is sick once calls fail in a row or its slot stands still, and is then tried ever
  more rarely. A pause of this process is not held against it.
- `failover`: a read goes to the best endpoint that has room, and to the next if that one fails or
  is silent, until its deadline.
- `rates`: refusals lower a rate to what was getting through, and a higher one is tried later.
- `vetting`: a reply counts only if it fits what else its endpoint says.
"""
