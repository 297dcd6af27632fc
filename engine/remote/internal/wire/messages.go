package wire

import (
	"math"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// Hello says what a mount wants to see.
type Hello struct {
	Version uint32 `cbor:"1,keyasint"`
	// Mount tells the mount from others with the same certificate, and stays the same when a new daemon takes it over.
	Mount    string `cbor:"2,keyasint"`
	Path     string `cbor:"3,keyasint"`
	ReadOnly bool   `cbor:"4,keyasint,omitempty"`
}

// Welcome answers Hello. With a refusal, it has only that and the version.
type Welcome struct {
	Version uint32         `cbor:"1,keyasint"`
	Refusal *errcode.Error `cbor:"2,keyasint,omitempty"`
	Cluster string         `cbor:"3,keyasint,omitempty"`
	Node    string         `cbor:"4,keyasint,omitempty"`
	Root    tlog.ID        `cbor:"5,keyasint,omitempty"`
	// Path leads to the root from the top of the whole tree.
	Path string `cbor:"8,keyasint,omitempty"`
	// WriteTimeout is how long the node waits for a quorum, or 0 for ever.
	WriteTimeout time.Duration `cbor:"6,keyasint,omitempty"`
	Status       Status        `cbor:"7,keyasint,omitzero"`
}

// Status is what a mount needs to choose among nodes.
type Status struct {
	Quorum bool `cbor:"1,keyasint,omitempty"`
	// Leaving says that the node is stopping, and waits for mounts to move their handles and close their connections.
	Leaving bool `cbor:"2,keyasint,omitempty"`
	// Members has the address of each member.
	Members []string `cbor:"3,keyasint,omitempty"`
}

// Op is a method of vfs.FileSystem or vfs.Handle. The numbers are sent.
type Op uint8

// The methods of the file system.
const (
	Lookup Op = iota + 1
	LookupWithoutQuorum
	Path
	List
	Create
	Mkdir
	Symlink
	Remove
	Rmdir
	Rename
	Stat
	Access
	SetAttr
	Truncate
	GetXattr
	ListXattrs
	ChangeXattr
	Space
)

// The methods that make a handle, whose number the mount chooses.
const (
	Open Op = iota + 32
	OpenOrCreate
	Resume
)

// The methods of a handle.
const (
	ReadAt Op = iota + 64
	TruncateHandle
	Drain
	Flush
	Sync
	Blocker
	SetLock
	Close
)

// Opens reports whether the method makes a handle.
func (op Op) Opens() bool { return op >= Open && op < ReadAt }

// OnHandle reports whether the method is one of a handle.
func (op Op) OnHandle() bool { return op >= ReadAt }

// Request has the arguments of any method. Each method uses those that vfs gives it.
type Request struct {
	Op      Op          `cbor:"1,keyasint"`
	Handle  uint64      `cbor:"2,keyasint,omitempty"`
	Attempt vfs.Attempt `cbor:"3,keyasint,omitzero"`
	Caller  meta.Caller `cbor:"4,keyasint,omitempty"`
	// PID and Hidden are the caller's, which a Caller does not encode.
	PID    uint32 `cbor:"5,keyasint,omitempty"`
	Hidden bool   `cbor:"6,keyasint,omitempty"`

	Ref       vfs.Ref          `cbor:"7,keyasint,omitzero"`
	At        meta.Name        `cbor:"8,keyasint,omitzero"`
	To        meta.Name        `cbor:"9,keyasint,omitzero"`
	NoReplace bool             `cbor:"10,keyasint,omitempty"`
	Target    string           `cbor:"11,keyasint,omitempty"`
	Mode      uint32           `cbor:"12,keyasint,omitempty"`
	Want      meta.Access      `cbor:"13,keyasint,omitempty"`
	Change    *meta.Change     `cbor:"14,keyasint,omitempty"`
	Xattr     meta.XattrChange `cbor:"15,keyasint,omitzero"`
	Flags     vfs.OpenFlags    `cbor:"16,keyasint,omitzero"`
	State     *vfs.HandleState `cbor:"17,keyasint,omitempty"`
	Offset    uint64           `cbor:"18,keyasint,omitempty"`
	Bytes     uint32           `cbor:"19,keyasint,omitempty"`
	Process   uint64           `cbor:"20,keyasint,omitempty"`
	ClosesLog bool             `cbor:"21,keyasint,omitempty"`
	Lock      vfs.Lock         `cbor:"22,keyasint,omitzero"`
	// Waits says that the call waits for a record or a lock until it is interrupted.
	Waits bool `cbor:"23,keyasint,omitempty"`
}

// Reply has the results of any method.
type Reply struct {
	Err *errcode.Error `cbor:"1,keyasint,omitempty"`
	// OK is the result of that name, and EOF says that a read ended with io.EOF.
	OK        bool          `cbor:"2,keyasint,omitempty"`
	EOF       bool          `cbor:"3,keyasint,omitempty"`
	Info      *meta.Info    `cbor:"4,keyasint,omitempty"`
	Ref       vfs.Ref       `cbor:"5,keyasint,omitzero"`
	Entries   []meta.Entry  `cbor:"6,keyasint,omitempty"`
	Value     string        `cbor:"7,keyasint,omitempty"`
	Names     []string      `cbor:"8,keyasint,omitempty"`
	Space     vfs.Space     `cbor:"9,keyasint,omitzero"`
	Blocker   vfs.LockType  `cbor:"10,keyasint,omitempty"`
	ClosesLog bool          `cbor:"11,keyasint,omitempty"`
	Progress  *vfs.Progress `cbor:"12,keyasint,omitempty"`
	// Location is a hint about the log that was found or written to.
	Location *Location `cbor:"13,keyasint,omitempty"`
}

// Location names the nodes that hold a log, as far as the one that answers knows. Leader may be empty.
type Location struct {
	_        struct{} `cbor:",toarray"`
	Leader   string
	Replicas []string
}

var (
	// A node refuses a field that it does not know, and an array that would take much more memory than its encoding.
	strict, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField, MaxArrayElements: 1 << 16,
	}.DecMode()
	// A mount drops such a field, so that nodes can gain attributes without an upgrade of every host.
	lenient, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
		MaxArrayElements: math.MaxInt32,
	}.DecMode()
)

// UnmarshalRequest decodes the message of a CallFrame.
func UnmarshalRequest(encoded []byte, r *Request) error { return strict.Unmarshal(encoded, r) }

// Unmarshal decodes any other message that codec.Marshal made.
func Unmarshal(encoded []byte, message any) error { return lenient.Unmarshal(encoded, message) }
