package engine

import (
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// These types are shared with other packages, and are documented there.
type (
	// ID names a log, a directory or a symlink for good, whatever it is called.
	ID = tlog.ID
	// Position is a place between two records.
	Position = tlog.Position
	// Record is one record and what the log knows about it.
	Record = tlog.Record
	// View is a range of a log. The zero View is all that is kept.
	View = view.View
	// Info is a file as it was at one moment.
	Info = meta.Info
	// Status describes a log in full, and the rest are its parts.
	Status        = meta.Status
	ReplicaStatus = meta.ReplicaStatus
	PointerStatus = meta.PointerStatus
	ReadersStatus = meta.ReadersStatus
	Holder        = meta.Holder
	SeriesStatus  = meta.SeriesStatus
	PartStatus    = meta.PartStatus
	CopyStatus    = meta.CopyStatus
)
