package view

import (
	"errors"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func FuzzViewName(f *testing.F) {
	for _, name := range []string{"a@b@since=10m,follow", "getty@tty1.log", "@end", "a@record=1,end", "a@POINTER=p,before=3,json"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		log, options, ok := Split(name)
		if ok && (log == "" || log+"@"+options != name) || !ok && log != name {
			t.Fatalf("%q splits into %q and %q", name, log, options)
		}
		v, err := Parse(options, time.Unix(1e9, 0))
		if err != nil && !errors.Is(err, errcode.Invalid) || err == nil && (v.From != nil && (v.End || v.Pointer != "") || v.End && v.Pointer != "") {
			t.Fatalf("%q gives %+v, %v", name, v, err)
		}
	})
}
