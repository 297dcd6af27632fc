package transport

import (
	"encoding/binary"
	"fmt"
	"io"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/entry"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxFrameBytes bounds what a peer can make this node allocate. The largest
// frame in real use is the system group's snapshot.
const MaxFrameBytes = 80 << 20

// A frame is: body length 4 | kind 1 | method 1 | id 8 | body. The handshake
// that precedes the first frame agrees on the version.
const frameHeaderBytes = 14

type frameKind uint8

const (
	heartbeatFrame frameKind = iota + 1 // method holds the flags, id the sender's clock
	raftFrame                           // id is the group, the body a Raft message
	callFrame                           // id 0 wants no reply
	replyFrame
)

const (
	fullFlag    = 1
	leavingFlag = 2
	// The top three bits are the disk.Resource that a full node lacks.
	lacksShift = 5
)

type frame struct {
	kind    frameKind
	method  Method
	id      uint64
	body    []byte
	message *raftpb.Message // in place of body, when sending
}

func (f *frame) bytes() int {
	if f.message != nil {
		return 64 + int(entry.Bytes(f.message.Entries)) + len(f.message.GetSnapshot().GetData())
	}
	return frameHeaderBytes + len(f.body)
}

// append encodes the frame but for its last bytes, which it returns: if they are many, they are better not copied.
func (f *frame) append(dst []byte) (_, last []byte) {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0, byte(f.kind), byte(f.method))
	dst = binary.LittleEndian.AppendUint64(dst, f.id)
	last = f.body
	if f.message != nil {
		dst, last = appendMessage(dst, f.message)
	}
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start-frameHeaderBytes+len(last)))
	return dst, last
}

// frameReader reads and checks the frames that one node sends.
type frameReader struct {
	from   cluster.NodeID
	source io.Reader
	header [frameHeaderBytes]byte
}

func (r *frameReader) read() (f frame, err error) {
	if _, err := io.ReadFull(r.source, r.header[:]); err != nil {
		return f, err
	}
	size := int(binary.LittleEndian.Uint32(r.header[:]))
	f = frame{kind: frameKind(r.header[4]), method: Method(r.header[5]), id: binary.LittleEndian.Uint64(r.header[6:])}
	switch {
	case size > MaxFrameBytes:
		return f, fmt.Errorf("%w: a frame of %d bytes is over the limit of %d", tlog.ErrMalformed, size, MaxFrameBytes)
	case f.kind < heartbeatFrame || f.kind > replyFrame:
		return f, fmt.Errorf("%w: unknown frame kind %d", tlog.ErrMalformed, f.kind)
	}
	f.body = make([]byte, size)
	if _, err := io.ReadFull(r.source, f.body); err != nil || f.kind != raftFrame {
		return f, err
	}
	if f.message, err = decodeMessage(f.body); err != nil {
		return f, err
	}
	return f, r.check(f.message)
}

func (r *frameReader) check(m *raftpb.Message) error {
	switch m.GetType() {
	case raftpb.MsgApp:
		for i, e := range m.Entries {
			if e.GetIndex() != m.GetIndex()+uint64(i)+1 || e.GetTerm() == 0 || e.GetTerm() > m.GetTerm() {
				return fmt.Errorf("%w: entries out of order", tlog.ErrMalformed)
			}
		}
	case raftpb.MsgReadIndex, raftpb.MsgReadIndexResp:
		if len(m.Entries) != 1 {
			return fmt.Errorf("%w: a read request without its context", tlog.ErrMalformed)
		}
		return nil // A follower forwards these unchanged, so the sender and the term prove nothing.
	case raftpb.MsgAppResp, raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp, raftpb.MsgSnap, raftpb.MsgTimeoutNow,
		raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp:
	default:
		return fmt.Errorf("%w: %s does not travel between nodes", tlog.ErrMalformed, m.GetType())
	}
	if cluster.ReplicaID(m.GetFrom()).Node() != r.from || m.GetTerm() == 0 {
		return fmt.Errorf("%w: a Raft message without a term, or in another node's name", tlog.ErrMalformed)
	}
	return nil
}
