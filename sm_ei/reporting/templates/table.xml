{#- The rows of a Word table. Borders are in eighths of a point, and widths in twentieths. -#}
<w:tbl xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
{%- for entries in rows %}
{%- set index, is_header, is_last = loop.index0, loop.first and layout.header, loop.last %}
<w:tr>
  <w:trPr><w:cantSplit/>{% if is_header %}<w:tblHeader/>{% endif %}</w:trPr>
  {%- for entry in entries %}
  <w:tc>
    <w:tcPr>
      <w:tcW w:type="dxa" w:w="{{ widths[loop.index0] }}"/>
      <w:tcBorders>
        {%- if index in rules %}<w:top w:val="single" w:sz="{{ rules[index] }}"/>{% endif %}
        {%- if is_last %}<w:bottom w:val="single" w:sz="10"/>{% endif -%}
      </w:tcBorders>
      <w:tcMar><w:left w:w="60" w:type="dxa"/><w:right w:w="60" w:type="dxa"/></w:tcMar>
      <w:vAlign w:val="{{ 'bottom' if is_header else 'top' }}"/>
    </w:tcPr>
    <w:p>
      <w:pPr>
        <w:pStyle w:val="{{ 'TableHeading' if is_header else 'TableText' }}"/>
        {%- if keep_with_next[index] %}<w:keepNext/>{% endif %}
        <w:jc w:val="{{ entry.align }}"/>
      </w:pPr>
      <w:r><w:t xml:space="preserve">{{ entry.text }}</w:t></w:r>
      {%- if entry.interval %}
      <w:r>
        <w:rPr><w:sz w:val="15"/></w:rPr>
        {%- if layout.stacked %}<w:br/>{% endif %}
        <w:t xml:space="preserve">{{ " " if not layout.stacked }}{{ entry.interval }}</w:t>
      </w:r>
      {%- endif %}
    </w:p>
  </w:tc>
  {%- endfor %}
</w:tr>
{%- endfor %}
</w:tbl>
