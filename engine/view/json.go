package view

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/tlog"
)

// JSON renders records as the json view shows them. The zero value is ready for use.
type JSON struct {
	// The records of a run have the same commit time and writer, so those fields are rendered once for all.
	time   int64
	node   string
	uid    uint32
	shared []byte
}

// Append appends a record as one object, and a newline.
func (j *JSON) Append(dst []byte, r tlog.Record) []byte {
	if j.shared == nil || r.Time != j.time || r.Node != j.node || r.UID != j.uid {
		j.time, j.node, j.uid = r.Time, r.Node, r.UID
		j.shared = time.Unix(0, r.Time).UTC().AppendFormat(append(j.shared[:0], `,"time":"`...), "2006-01-02T15:04:05.000000000Z")
		j.shared = appendJSONString(append(j.shared, `","node":`...), []byte(r.Node))
		j.shared = strconv.AppendUint(append(j.shared, `,"uid":`...), uint64(r.UID), 10)
	}
	dst = strconv.AppendUint(append(dst, `{"record":`...), r.Record, 10)
	dst = append(dst, j.shared...)
	if utf8.Valid(r.Data) {
		return append(appendJSONString(append(dst, `,"text":`...), r.Data), "}\n"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `,"base64":"`...), r.Data), "\"}\n"...)
}

// appendJSONString copies the usual line of plain ASCII, and leaves anything else to the library.
func appendJSONString(dst, text []byte) []byte {
	line, end := text, `"`
	if n := len(line) - 1; n >= 0 && line[n] == '\n' {
		line, end = line[:n], `\n"`
	}
	for _, b := range line {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted, _ := json.Marshal(string(text)) // a string always encodes
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), line...), end...)
}
