// Package wire is the protocol between a client mount and a node: frames, their messages, and a connection that
// writes the frames of concurrent senders together.
//
// The mount sends Hello, and the node answers Welcome. After that either side sends frames at any time. The node answers
// each Call and each Write once, under the same id and in any order. The lock of a Conn is a leaf.
package wire

import (
	"encoding/binary"
	"time"
)

// Version is that of the protocol. Hello and Welcome keep their form in every version, so that each side can name a mismatch.
const Version = 1

const (
	// Tick is how often each side looks for silence. Both count ticks, so that a process which was paused does not blame the other.
	Tick = 500 * time.Millisecond
	// NodeSilence is how long a mount waits for any sign of a node before it leaves it.
	NodeSilence = 2 * time.Second
	// HostSilence is how long a node keeps the handles of a mount that is silent or has closed its connection.
	HostSilence = 10 * time.Second
)

const (
	// MaxDataBytes bounds the bytes of one read or write. It is the most that the kernel puts in a request.
	MaxDataBytes = 1 << 20
	// MaxRequestBytes bounds the message of a frame to a node. The largest is the state of a handle.
	MaxRequestBytes = 1 << 20
	// MaxReplyBytes bounds the message of a frame to a mount. The largest is the listing of a directory.
	MaxReplyBytes = 256 << 20
)

// Kind says what a frame's id and message are. The numbers are sent.
type Kind uint8

// The frames to a node.
const (
	HelloFrame     Kind = iota + 1 // a Hello
	PingFrame                      // asks for a StatusFrame
	CallFrame                      // a Request
	WriteFrame                     // a Write, and its bytes
	CancelFrame                    // ends the context of the call with this id
	InterruptFrame                 // ends only that call's wait for a record or a lock
	AbandonFrame                   // gives up the handle with this number, which an earlier connection may have opened
	WatchFrame                     // asks for GrewFrame and NameFrame
)

// The frames to a mount.
const (
	WelcomeFrame Kind = iota + 64 // a Welcome
	StatusFrame                   // a Status
	ReplyFrame                    // a Reply, and any bytes that were read
	WrittenFrame                  // the handle's progress, after a write that succeeded
	BusyFrame                     // the call was not started, because the connection has too much under way
	StateFrame                    // the vfs.HandleState of the handle with this number
	GrewFrame                     // the ids of some logs
	NameFrame                     // a meta.NameChange
)

// Frame is a frame to be sent. Record bytes go in Data, so that no codec copies them.
type Frame struct {
	Kind          Kind
	ID            uint64
	Message, Data []byte
}

// A frame is: kind 1 | id 8 | message length 4 | data length 4 | message | data. Numbers are little-endian.
const headerBytes = 17

func (f *Frame) bytes() int { return headerBytes + len(f.Message) + len(f.Data) }

func (f *Frame) appendTo(dst []byte) []byte {
	dst = append(dst, byte(f.Kind))
	dst = binary.LittleEndian.AppendUint64(dst, f.ID)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(f.Message)))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(f.Data)))
	return append(append(dst, f.Message...), f.Data...)
}

// Received is a frame that has been read. Message is valid until the next is read. Data is the receiver's, and nil if there is none.
type Received struct {
	Kind    Kind
	ID      uint64
	Message []byte
	Data    *Buffer
}
