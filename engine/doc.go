// Package engine is a tlogfs node as a Go library: names, logs, readers,
// archives and the upkeep of the cluster. The mount, the API and the CLI are
// thin callers of its methods, and it needs none of them.
//
// Methods that take a Caller check its permissions, and every error a user can
// cause has an errcode.Code. Any node serves any log. Each method is
// linearizable, waits for a quorum for at most Config.WriteTimeout, and takes
// effect at most once however often it has to be sent.
package engine
