// Package attrs reads and changes what a file has beside its name and its records: mode, owner, times,
// extended attributes, settings and pointers. It also starts the actions that attributes stand for.
//
// Every method checks the permissions of its caller. The package has no state and no lock.
package attrs

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/series"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Router reaches the leaders of the catalogue and of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	Entry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error)
	ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error)
}

// Tree is the cluster's files.
type Tree interface {
	Stat(ctx context.Context, id tlog.ID) (meta.Info, error)
	Rotate(ctx context.Context, c meta.Caller, log tlog.ID, newName string) error
	CheckRoom(ctx context.Context) error
}

// Locator finds records.
type Locator interface {
	Locate(ctx context.Context, log tlog.ID, state *logstate.State, seek tlog.Seek) (tlog.Position, error)
}

// Destinations checks where a copy is to go.
type Destinations interface {
	CheckDestination(ctx context.Context, url string) (string, error)
}

// Reporter describes logs.
type Reporter interface {
	Status(ctx context.Context, c meta.Caller, log tlog.ID) (*meta.Status, error)
	FromLeader(ctx context.Context, c meta.Caller, log tlog.ID) (*meta.Status, *logstate.State, error)
	Brief(c meta.Caller, log tlog.ID, state *logstate.State) *meta.Status
}

// Writers reaches the open writers on all nodes.
type Writers interface {
	Reframe(ctx context.Context, lineage tlog.ID) error
}

// Versions refuses what the cluster is too old for.
type Versions interface {
	Require(ctx context.Context, version uint32, feature string) error
}

// Service reads and changes attributes.
type Service struct {
	Operator     meta.Caller
	Router       Router
	Tree         Tree
	Locator      Locator
	Series       *series.Service
	Destinations Destinations
	Reporter     Reporter
	Writers      Writers
	Versions     Versions
	Refusals     *refusals.Book
}

// SetAttr changes a file's mode, owner or times. Taking away a log's last write bit closes it.
func (s *Service) SetAttr(ctx context.Context, c meta.Caller, id tlog.ID, change meta.Change) error {
	entry, err := s.Router.Entry(ctx, id)
	if err != nil {
		return err
	}
	change.ByOperator = c.IsOperator(s.Operator)
	if entry.Kind == meta.Log {
		_, err = s.Router.ChangeLog(ctx, id, &logstate.Op{Caller: c, Change: &change})
	} else {
		_, err = s.Router.ChangeCatalog(ctx, &catalog.Op{Caller: c, Change: &catalog.AttrChange{ID: id, Change: change}})
	}
	return s.Refusals.Note(id, c.UID, err)
}

// CloseLog closes a log for good and takes away its write bits.
func (s *Service) CloseLog(ctx context.Context, c meta.Caller, log tlog.ID) error {
	return s.changeLog(ctx, log, &logstate.Op{Caller: c, Close: new(logstate.ClosedByClient)})
}

// changeLog commits an operation on a file that must be a log, and notes a refusal.
func (s *Service) changeLog(ctx context.Context, log tlog.ID, op *logstate.Op) error {
	_, err := s.Router.LogEntry(ctx, log)
	if err == nil {
		_, err = s.Router.ChangeLog(ctx, log, op)
	}
	return s.Refusals.Note(log, op.Caller.UID, err)
}

// ownedState returns a log's state if the caller owns it.
func (s *Service) ownedState(ctx context.Context, c meta.Caller, log tlog.ID) (*logstate.State, error) {
	if _, err := s.Router.LogEntry(ctx, log); err != nil {
		return nil, err
	}
	state, err := s.Router.LogState(ctx, log)
	if err != nil {
		return nil, err
	}
	return state, state.Attrs.RequireOwner(c)
}

// position finds a record that is kept, or is the next to be written.
func (s *Service) position(ctx context.Context, log tlog.ID, state *logstate.State, record uint64) (tlog.Position, error) {
	if err := state.CheckRecord(record); err != nil {
		return tlog.Position{}, err
	}
	return s.Locator.Locate(ctx, log, state, tlog.AtRecord(record))
}
