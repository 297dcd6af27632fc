package view

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/tlog"
)

// AppendJSON appends a record as the json view shows it: one object, and a newline.
func AppendJSON(dst []byte, r tlog.Record) []byte {
	dst = strconv.AppendUint(append(dst, `{"record":`...), r.Record, 10)
	dst = time.Unix(0, r.Time).UTC().AppendFormat(append(dst, `,"time":"`...), "2006-01-02T15:04:05.000000000Z")
	dst = appendJSONString(append(dst, `","node":`...), []byte(r.Node))
	dst = strconv.AppendUint(append(dst, `,"uid":`...), uint64(r.UID), 10)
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
