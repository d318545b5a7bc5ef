"""Check the library against your own Opik.

    OPIK_VERIFY_TEST_URL=http://localhost:5173/api pytest tests/deployment

Without that variable the tests are skipped. OPIK_API_KEY and OPIK_WORKSPACE apply as usual;
Opik's config file is not read. The SDK writes small synthetic experiments to a new project, which
is removed afterwards. The judge is a stub on loopback, so no model is called. It takes up to ten
minutes, much of it spent waiting for Opik to cache the rows.
"""
