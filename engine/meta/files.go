package meta

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// Root is the id of the top directory.
	Root tlog.ID = 1
	// MaxNameBytes bounds the name of a file or of an attribute.
	MaxNameBytes = 255
	// MaxPointerNameBytes bounds the name of a pointer.
	MaxPointerNameBytes = 64
	// ControlPrefix begins the name of every extended attribute that tlogfs itself interprets.
	ControlPrefix = "user.tlog."
)

// Kind is a type of file. The numbers are stored.
type Kind uint8

// The kinds.
const (
	Log Kind = iota + 1
	Directory
	Symlink
)

// State is a log's place in its life cycle.
type State string

// The states, in the order in which a log passes through them.
const (
	Open      State = "open"
	Closed    State = "closed"
	Archiving State = "archiving"
	Archived  State = "archived"
	// Deleted is seen only by those who had the log open.
	Deleted State = "deleted"
)

// Entry is a name in a directory, and the file that has it.
type Entry struct {
	// ID stays with the file whatever it is called, and is never used again.
	ID, Parent tlog.ID
	Name       string
	Kind       Kind
	// Target is where a symlink points.
	Target string
	// Lineage is shared by a log and the successors that rotation gives it.
	Lineage tlog.ID
	// Series is shared by those of them that number their records as one, as all do that were rotated under cluster version 2.
	Series tlog.ID
	// Start is the number of the first record that a log had, or will have.
	Start uint64
}

// Name is a name in a directory. The zero Name is one that is not known.
type Name struct {
	Dir  tlog.ID `cbor:"1,keyasint"`
	Name string  `cbor:"2,keyasint"`
}

// NameChange is a file being created, renamed or removed.
type NameChange struct {
	// Before and After are the entries that lead from the root to the file, its own last. One is nil if the file had or has no name.
	Before, After []Entry
	// Replaced is the file that had the new name, or 0.
	Replaced tlog.ID
}

// JoinNames returns the path that some entries make, each in the directory before it.
func JoinNames(entries []Entry) string {
	names := make([]string, len(entries))
	for i := range entries {
		names[i] = entries[i].Name
	}
	return strings.Join(names, "/")
}

// Info is a file as it was at one moment. Its maps are shared and must not be changed.
type Info struct {
	Entry
	Attrs

	// The rest is set only for a log.
	State State
	// CloseReason is client, recover, or the name of the node whose loss closed the log.
	CloseReason string
	// First is the place before the first record that is kept, and Next the place after the last.
	First, Next tlog.Position
	// Rotated says that the log has a successor in its series, which has taken over its Pointers.
	Rotated  bool
	Pointers map[string]tlog.Position
}

// Size is the file's size as stat(2) gives it.
func (i *Info) Size() uint64 {
	if i.Kind == Log {
		return i.Next.Offset - i.First.Offset
	}
	return uint64(len(i.Target))
}

// CheckPointerName refuses a name that could not stand in the name of a view.
func CheckPointerName(name string) error {
	awkward := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("/,@", r) }
	if name == "" || len(name) > MaxPointerNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, awkward) {
		return errcode.Invalid.New("%q cannot name a pointer: use up to %d bytes of printable text without / , or @", name, MaxPointerNameBytes)
	}
	return nil
}
