package orders

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func ask(url string) bool {
	reply, err := http.Get(url) // site
	if err != nil {
		return false
	}
	reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

func TestOrders(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	t.Run("unavailable", func(t *testing.T) {
		for attempt := 0; attempt < 120; attempt++ {
			if ask(server.URL) { // loop
				t.Fatal("it was served")
			}
		}
	})
}
