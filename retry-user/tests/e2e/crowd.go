// 400 goroutines each fail four times, and are all inside the function at once.
package main

import (
	"errors"
	"sync"
	"time"
)

//go:noinline
func reserve(item int) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return item, errors.New("locked")
}

func main() {
	var all sync.WaitGroup
	for item := 0; item < 400; item++ {
		all.Add(1)
		go func(item int) {
			defer all.Done()
			for attempt := 0; attempt < 4; attempt++ {
				reserve(item)
			}
		}(item)
	}
	all.Wait()
}
