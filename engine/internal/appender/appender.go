// Package appender turns writes into appends.
//
// All writes of one node to one log wait in one append queue, which has a single batch in
// flight. Writes that arrive meanwhile share the next batch, and so its syncs. There is no timer.
//
// The path of a write is Writer.Write or Writer.Start, queue.add, Appender.send, and inFlight.complete.
// A Batch, whose records the caller has framed, bypasses the queue.
//
// Locks are taken in this order: Writer.mu, one queue.mu, queues.mu. The done function of a
// write runs with none of them held, but on a goroutine that other logs share, so it must not block.
package appender

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/internal/router"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxBatchBytes bounds the records in one request, as encoded.
const MaxBatchBytes = 4 << 20

// Router reaches the leaders of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	Ready(ctx context.Context) error
	LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error)
	SerialHeader(group tlog.ID) request.Header
	ConcurrentHeader(ctx context.Context, group tlog.ID) (request.Header, func(), error)
	NewSubmission(header *request.Header, payload []byte) router.Submission
}

// Catalog is this node's copy of the catalogue.
type Catalog interface {
	Confine(c meta.Caller, id tlog.ID) error
	Get(id tlog.ID) (e *catalog.Entry, gone bool)
	Child(dir tlog.ID, name string) *catalog.Entry
	ClusterVersion() uint32
	Head(lineage tlog.ID) tlog.ID
	PartAfter(series, log tlog.ID) *catalog.Entry
	Await(ctx context.Context, met func() bool) bool
}

// Names finds logs by name.
type Names interface {
	Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (*catalog.Entry, error)
}

// Config sets up an Appender.
type Config struct {
	// NodeName is stored with each record.
	NodeName string
	// Timeout bounds each write. 0 waits for ever.
	Timeout  time.Duration
	Router   Router
	Catalog  Catalog
	Names    Names
	Handles  *handles.Table
	Refusals *refusals.Book
	// OnGrowth is told of each batch that has been appended. It must not block.
	OnGrowth func(log tlog.ID, announced bool)
	// OnBatch, if set, is told of each batch that has ended, appended or not. It must not block.
	OnBatch func(took time.Duration, records uint64, bytes int, err error)
}

// Appender holds the append queues of one node.
type Appender struct {
	Config
	life        context.Context
	queues      queues
	queuedBytes gauge
}

// New returns an appender. Writes that have no caller waiting for them are given up when life ends.
func New(life context.Context, config Config) *Appender { return &Appender{Config: config, life: life} }

// Drain waits until no pipelined write and no batch is left.
func (a *Appender) Drain(ctx context.Context) error { return a.queuedBytes.waitFor(ctx, 0) }

func (a *Appender) report(log tlog.ID, announced bool, began time.Time, records uint64, bytes int, err error) {
	if a.OnBatch != nil {
		a.OnBatch(time.Since(began), records, bytes, err)
	}
	if err == nil {
		a.OnGrowth(log, announced)
	}
}
