package catalog

import (
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Op is one change to the catalogue. One field after Caller is set.
type Op struct {
	Caller  meta.Caller   `cbor:"1,keyasint,omitempty"`
	Create  *Creation     `cbor:"2,keyasint,omitempty"`
	Remove  *Removal      `cbor:"3,keyasint,omitempty"`
	Rename  *Renaming     `cbor:"4,keyasint,omitempty"`
	Change  *AttrChange   `cbor:"5,keyasint,omitempty"`
	Rotate  *Rotation     `cbor:"6,keyasint,omitempty"`
	Resolve *Resolution   `cbor:"7,keyasint,omitempty"`
	Place   *Placing      `cbor:"8,keyasint,omitempty"`
	Join    *Member       `cbor:"9,keyasint,omitempty"`
	Member  *MemberChange `cbor:"10,keyasint,omitempty"`

	// The rest needs cluster version 2, or is how the cluster gets there.
	Upgrade *Upgrade `cbor:"11,keyasint,omitempty"`
	// JoinerVersion goes with Join. It is the cluster version that the joiner has been told of, if that is above 1.
	JoinerVersion uint32 `cbor:"12,keyasint,omitempty"`
	// Version is the cluster version under which the operation was made, if that is above 1. It says which rules apply.
	Version uint32 `cbor:"13,keyasint,omitempty"`
	// Purge drops an unlinked log.
	Purge tlog.ID `cbor:"14,keyasint,omitempty"`
	// Revoke withdraws certificates.
	Revoke *Revocation `cbor:"15,keyasint,omitempty"`
	// Rejoin goes with Join. It says that no operator has given up the data of the member that is replaced.
	Rejoin bool `cbor:"16,keyasint,omitempty"`
}

// Subjects returns the files that an operation changes, or whose entries it changes.
func (op *Op) Subjects() []tlog.ID {
	switch {
	case op.Create != nil:
		return []tlog.ID{op.Create.Parent}
	case op.Remove != nil:
		return []tlog.ID{op.Remove.Parent}
	case op.Rename != nil:
		return []tlog.ID{op.Rename.From.Parent, op.Rename.To.Parent}
	case op.Change != nil:
		return []tlog.ID{op.Change.ID}
	case op.Rotate != nil:
		return []tlog.ID{op.Rotate.Log.Parent}
	}
	return []tlog.ID{meta.Root} // Any other concerns the whole cluster.
}

// AttrChange changes a directory or a symlink.
type AttrChange struct {
	ID     tlog.ID
	Change meta.Change
}

// ErrDeleted refuses a use of a file that no longer exists.
var ErrDeleted = errcode.Deleted.New("the file has been deleted")

// ErrChanged asks the caller to look again: a name is not what it saw, or another change holds it.
var ErrChanged = errcode.Conflict.New("the name is being changed by another request")

func (c *Catalog) apply(op *Op, now int64) (uint64, error) {
	switch {
	case op.Create != nil:
		id, err := c.create(op.Caller, op.Create, now)
		return uint64(id), err
	case op.Remove != nil:
		return c.remove(op.Caller, op.Remove, now)
	case op.Rename != nil:
		return c.rename(op.Caller, op.Rename, now)
	case op.Change != nil:
		return 0, c.change(op.Caller, op.Change, now, op.Version)
	case op.Rotate != nil:
		return c.rotate(op.Caller, op.Rotate, now)
	case op.Resolve != nil:
		c.resolve(op.Resolve, now, op.Version)
		return 0, nil
	case op.Purge != 0:
		if c.unlinked[op.Purge] != nil {
			c.drop(op.Purge)
		}
		return 0, nil
	case op.Revoke != nil:
		return 0, c.revoke(*op.Revoke)
	case op.Place != nil:
		return 0, c.place(op.Place)
	case op.Join != nil:
		if err := c.checkJoinerVersion(op.JoinerVersion); err != nil {
			return 0, err
		}
		if op.Rejoin {
			if err := c.checkRejoin(*op.Join); err != nil {
				return 0, err
			}
		}
		return c.join(*op.Join)
	case op.Upgrade != nil:
		return 0, c.upgrade(op.Upgrade)
	case op.Member != nil:
		return 0, c.changeMember(op.Member)
	}
	return 0, errcode.Invalid.New("the request asks for nothing")
}

func (c *Catalog) change(caller meta.Caller, change *AttrChange, now int64, version uint32) (err error) {
	e := c.entries[change.ID]
	if e == nil || e.Kind == meta.Log {
		return ErrDeleted
	}
	changed := *e
	if changed.Attrs, err = e.Attrs.Changed(caller, &change.Change, now, version); err == nil {
		err = c.checkGrowth(changed.bytes() - e.bytes())
	}
	if err == nil {
		c.put(&changed)
	}
	return err
}
