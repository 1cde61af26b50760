"""The mock provider, which also answers Gemini's own calls."""

import json

from starlette.responses import JSONResponse, Response

from lrp.demo.upstream import MockUpstream

USAGE = {"promptTokenCount": 700, "candidatesTokenCount": 100, "thoughtsTokenCount": 200}


class UpstreamWithGemini(MockUpstream):
    """A prompt that holds BREAK gets a 500, and one that holds CUT half a stream."""

    async def _complete(self, http):
        if not http.url.path.lower().endswith("generatecontent"):
            return await super()._complete(http)
        body = await http.body()
        if b"BREAK" in body:
            return JSONResponse({"error": {"code": 500, "message": "Broken"}}, 500)
        said = {"content": {"role": "model", "parts": [{"text": "From Gemini."}]}, "index": 0}
        whole = {
            "candidates": [said | {"finishReason": "STOP"}],
            "usageMetadata": USAGE | {"totalTokenCount": 1000},
        }
        if "stream" not in http.url.path:
            return JSONResponse(whole)
        events = [{"candidates": [said]}, whole][: 1 if b"CUT" in body else 2]
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Response(text, media_type="text/event-stream")
