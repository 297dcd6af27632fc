// Package engine runs a tlogfs node inside a Go program, with no mount needed.
//
//	node, err := engine.Open(ctx, engine.Config{DataDir: "data"})
//	defer node.Close()
//	log, err := node.Session().Create(ctx, "app.log", 0o644)
//	w, err := log.OpenWriter(ctx, engine.WriterOptions{})
//	err = w.Append(ctx, []byte("started\n"))
//	err = w.Close(ctx)
//
// A log is an append-only file of records, replicated over the nodes of a cluster. A node that is alone is a cluster of one.
//
// An [Engine] is the running node, whereas [Cluster] and [Node] only describe the members. A [Session] is the
// cluster's tree of files as one user sees it, and gives a [File] for a path. A log's File opens a [Writer] or a
// [Reader], and closes, rotates and archives the log. Any node serves any log. To reach a node in another process,
// use package [github.com/tlogfs/tlogfs/engine/client].
//
// Every method that takes a context is linearizable unless it says that it is local, waits for a quorum
// for at most [Config.WriteTimeout], and takes effect at most once. Its errors match a code of package
// [github.com/tlogfs/tlogfs/engine/errcode] with errors.Is. After Unavailable or Interrupted a change may or
// may not have been made, and after any other error it has not.
package engine
