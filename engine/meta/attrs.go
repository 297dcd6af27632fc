package meta

import (
	"maps"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	// WriteBits are the three write permissions of a mode.
	WriteBits = 0o222
	// SetIDBits are dropped from a log's mode, as whoever may append could change what would run.
	SetIDBits = syscall.S_ISUID | syscall.S_ISGID
	// MaxXattrBytes bounds the names and values of the extended attributes stored on one file.
	MaxXattrBytes = 32 << 10
)

// ErrXattrsTooLarge refuses more than MaxXattrBytes.
var ErrXattrsTooLarge = errcode.TooLarge.New("the attributes of one file may take %d bytes in all", MaxXattrBytes)

// Attrs is a file's metadata. A copy shares Xattrs, which is therefore replaced and never changed.
type Attrs struct {
	Mode     uint32            `cbor:"1,keyasint,omitempty"` // without the file's type
	UID      uint32            `cbor:"2,keyasint,omitempty"`
	GID      uint32            `cbor:"3,keyasint,omitempty"`
	Atime    int64             `cbor:"4,keyasint,omitempty"` // Unix nanoseconds
	Mtime    int64             `cbor:"5,keyasint,omitempty"`
	Ctime    int64             `cbor:"6,keyasint,omitempty"`
	Xattrs   map[string]string `cbor:"7,keyasint,omitempty"`
	Settings Settings          `cbor:"8,keyasint,omitempty"`
}

// TimeChange sets a time, to the time of the change if Now is set.
type TimeChange struct {
	Now      bool
	UnixNano int64
}

// XattrChange sets or removes an extended attribute or a setting.
type XattrChange struct {
	Name, Value string
	Remove      bool
	// MustBeNew and MustExist are XATTR_CREATE and XATTR_REPLACE.
	MustBeNew, MustExist bool
}

// Change alters the fields that it has a value for.
type Change struct {
	Mode    *uint32      `cbor:",omitempty"`
	UID     *uint32      `cbor:",omitempty"`
	GID     *uint32      `cbor:",omitempty"`
	Atime   *TimeChange  `cbor:",omitempty"`
	Mtime   *TimeChange  `cbor:",omitempty"`
	Xattr   *XattrChange `cbor:",omitempty"`
	Setting *XattrChange `cbor:",omitempty"`
	// ByOperator says that the caller is the user who runs the daemon.
	ByOperator bool `cbor:",omitempty"`
}

// Changed returns the attributes after a change that was asked for under a cluster version, if the caller may make it.
func (a Attrs) Changed(c Caller, change *Change, now int64, version uint32) (Attrs, error) {
	if err := a.mayChange(c, change); err != nil {
		return a, err
	}
	if change.UID != nil {
		a.UID = *change.UID
	}
	if change.GID != nil {
		a.GID = *change.GID
	}
	if change.Mode != nil {
		a.Mode = *change.Mode & 0o7777
		if c.UID != 0 && !c.InGroup(a.GID) {
			a.Mode &^= syscall.S_ISGID
		}
	}
	change.Atime.set(&a.Atime, now)
	change.Mtime.set(&a.Mtime, now)
	a.Ctime = now
	if x := change.Setting; x != nil {
		old := a.Settings
		if err := a.Settings.Set(x.Name, x.Value, x.Remove, version); err != nil {
			return a, err
		}
		if err := a.Settings.checkProtectChange(&old, change.ByOperator); err != nil {
			return a, err
		}
	}
	if change.Xattr != nil {
		return a, a.changeXattr(change.Xattr)
	}
	return a, nil
}

func (t *TimeChange) set(field *int64, now int64) {
	if t != nil && t.Now {
		*field = now
	} else if t != nil {
		*field = t.UnixNano
	}
}

func (a *Attrs) mayChange(c Caller, change *Change) error {
	notOwner := a.RequireOwner(c)
	explicit := func(t *TimeChange) bool { return t != nil && !t.Now }
	switch {
	case change.UID != nil && *change.UID != a.UID && c.UID != 0:
		return errcode.NotPermitted.New("only root may give a file away")
	case change.GID != nil && *change.GID != a.GID && c.UID != 0 && !c.InGroup(*change.GID):
		return errcode.NotPermitted.New("user %d is not in group %d", c.UID, *change.GID)
	case change.Setting != nil && change.Setting.Name == "protect" && change.ByOperator:
		return nil
	case change.Mode != nil, change.UID != nil, change.GID != nil, change.Setting != nil, explicit(change.Atime), explicit(change.Mtime):
		return notOwner
	case notOwner != nil:
		return a.Allow(c, Write)
	}
	return nil
}

func (a *Attrs) changeXattr(x *XattrChange) error {
	switch _, exists := a.Xattrs[x.Name]; {
	case exists && x.MustBeNew:
		return errcode.Exists.New("attribute %q is already set", x.Name)
	case !exists && (x.MustExist || x.Remove):
		return errcode.NoAttribute.New("attribute %q is not set", x.Name)
	}
	a.Xattrs = With(a.Xattrs, x.Name, x.Value, x.Remove)
	total := 0
	for name, value := range a.Xattrs {
		total += len(name) + len(value)
	}
	if total > MaxXattrBytes {
		return ErrXattrsTooLarge
	}
	return nil
}

// With returns a copy of a map in which a key is set or removed.
func With[V any](old map[string]V, key string, value V, remove bool) map[string]V {
	changed := make(map[string]V, len(old)+1)
	maps.Copy(changed, old)
	changed[key] = value
	if remove {
		delete(changed, key)
	}
	return changed
}

// Child returns the attributes of a file that the caller makes in the directory a.
func (a *Attrs) Child(c Caller, mode uint32, isDir bool, now int64) Attrs {
	child := Attrs{Mode: mode & 0o7777, UID: c.UID, GID: c.GID, Atime: now, Mtime: now, Ctime: now, Settings: a.Settings}
	if a.Mode&syscall.S_ISGID != 0 {
		child.GID = a.GID
		if isDir {
			child.Mode |= syscall.S_ISGID
		}
	}
	if !isDir {
		child.Mode &^= SetIDBits
	}
	return child
}
