"""These checks refuse a request at submission, before it has cost any GPU time."""
