// Asks for a URL until it is served, each time from a new goroutine, whose stack has yet to grow.
package main

import (
	"io"
	"net/http"
	"os"
	"time"
)

func ask(url string, served chan<- bool) {
	reply, err := http.Get(url)
	if err == nil {
		_, err = io.Copy(io.Discard, reply.Body)
	}
	served <- err == nil && reply.StatusCode == http.StatusOK
}

func main() {
	served := make(chan bool)
	for attempt := 0; attempt < 6; attempt++ {
		go ask(os.Args[1], served)
		if <-served {
			return
		}
		time.Sleep(30 * time.Millisecond)
	}
	os.Exit(1)
}
