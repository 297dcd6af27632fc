// Package start holds the one rule about views that the client checks too. It is
// apart from package view so that the client imports none of the server.
package start

import "github.com/tlogfs/tlogfs/engine/errcode"

// Check takes, for each way to say where a view starts, whether it was given. It refuses more than one.
func Check(given ...bool) error {
	count := 0
	for _, is := range given {
		if is {
			count++
		}
	}
	if count > 1 {
		return errcode.Invalid.New("a view takes only one of record, offset, since, pointer and end")
	}
	return nil
}
